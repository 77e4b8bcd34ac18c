-- For wrk: one route, on keys drawn at random from 1 to 1,000.
--   wrk -s load.lua http://127.0.0.1:3000 -- POST /pages/%d/views [BODY]

local requests = {}

function init(args)
   for key = 1, 1000 do
      requests[key] = wrk.format(args[1], args[2]:format(key), nil, args[3])
   end
end

function request()
   return requests[math.random(#requests)]
end
