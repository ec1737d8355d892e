local state = read_state({})
return mismatch(state) or reply(state, '')
