"""The API's routes. Their operation ids are pinned, because generated clients depend on them."""
