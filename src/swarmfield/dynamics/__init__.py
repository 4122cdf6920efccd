"""Moving a Cloud through time under a Field."""
