-- Reads any records that the call names. A call that names none only keeps a mirror current.

local _, records = read_records(ARGV[2])
return reply(table.concat(records, '\0'))
