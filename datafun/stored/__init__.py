"""Opens what earlier releases stored. No other part knows that there were any."""
