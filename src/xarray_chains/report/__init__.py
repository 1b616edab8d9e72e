"""The report that users read: text, HTML and data."""
