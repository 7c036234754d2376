"""What playing is made of: opening games, masks, compiled policies and other people's agents."""
