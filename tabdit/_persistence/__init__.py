"""Model files, and the migration of earlier formats."""
