"""Users' rows: converting, checking, surveying and cutting them into batches."""
