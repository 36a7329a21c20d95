"""The energy that every command minimises or samples from: a grid, unary costs and a pair penalty."""
