implied_vol = None
