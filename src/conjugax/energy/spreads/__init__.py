"""How the value of a global block varies from subject to subject."""
