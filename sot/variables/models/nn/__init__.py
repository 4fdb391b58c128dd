"""Models of the functions of `sot.nn` that search layers and compare their memory."""
