description: Revenue of a Brazilian hotel chain, from its own booking system and from travel agencies.
