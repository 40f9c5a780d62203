# The guests run what the other folders build; see ./run.
