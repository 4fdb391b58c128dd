"""Arrays in wrappers: pandas' `Series`, xarray's `DataArray`, masked arrays and `np.memmap`.

The graph computes on the arrays inside. Everything else about a result, such as its name, its `attrs` and its dtype, is
what the library itself gives for *specimens*: tiny objects with tokens in the place of labels. See `operations`.
"""
