"""All that fixes stored bytes. A change here can be a change of format."""
