"""Statistics, tuning and the HTML report, from receipts."""
