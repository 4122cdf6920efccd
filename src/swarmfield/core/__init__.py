"""Cloud and Field, the two types that every computation shares."""
