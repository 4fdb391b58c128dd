"""Traces the derivatives other than a gradient, and users' own rules. Only their first use imports this."""
