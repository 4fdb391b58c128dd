"""How guards look into the objects of pandas, xarray and `np.ma`, and how exits make them. None imports its library.

A *signature* has all that a trace assumes of an object besides its arrays. It is None for one that has no model.
"""
