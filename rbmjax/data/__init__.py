"""Users' rows: converting, checking and cutting them into batches."""
