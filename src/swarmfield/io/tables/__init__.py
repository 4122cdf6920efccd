"""Tables of tracks: text, workbooks, Parquet and DataFrames."""
