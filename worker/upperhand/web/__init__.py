"""HTTP: the server, its routes and who may call them."""
