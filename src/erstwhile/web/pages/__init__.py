"""A module for each part of the site: it runs operations, and hands their results to a template."""
