"""One step with several calls under way: `workers=`."""
