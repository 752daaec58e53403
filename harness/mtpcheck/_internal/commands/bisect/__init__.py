"""`mtpcheck bisect`: the commit that brought a finding in."""
