"""Recording: the session, and the features that it switches on."""
