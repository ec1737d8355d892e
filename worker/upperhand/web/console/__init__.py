"""The web console: pages that are rendered on the server, and the forms on them."""
