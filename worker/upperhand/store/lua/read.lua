-- Reads any records that the call names. A call that names none only keeps a mirror current.

local _, records = read_fields(RECORDS, ARGV[2], call.key_bytes)
return reply(table.concat(records, '\0'))
