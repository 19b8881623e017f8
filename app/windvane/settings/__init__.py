"""The settings: `schema` defines them, and `loading` reads and reloads them."""
