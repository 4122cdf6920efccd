"""The demo, and the tables and figures of both papers, written on the public API."""
