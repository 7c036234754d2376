"""ALE games under the scoring protocol."""
