"""Dash-cam clips and stills, with the attention of the people who watched them."""
