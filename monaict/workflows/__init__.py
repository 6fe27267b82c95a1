"""The only code that starts bundles."""
