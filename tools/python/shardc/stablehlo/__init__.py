"""The JAX front end. It leaves StableHLO in the generic form, which the compiler imports."""
