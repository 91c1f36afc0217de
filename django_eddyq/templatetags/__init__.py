"""The template filters and tags of the admin's pages."""
