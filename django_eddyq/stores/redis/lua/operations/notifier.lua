-- Publishes on the namespace's channels, for notifier.py and django_eddyq/pubsub.py.

-- args: a channel, then payloads. An account that may not publish gets no error.
register_operation('publish_notifications', WRITES, function(args)
  for index = 3, #args do redis.pcall('PUBLISH', channel_prefix .. args[2], args[index]) end
end)

-- args: a channel and a message. Returns the number of subscribers.
register_operation('publish_message', WRITES, function(args)
  return call('PUBLISH', channel_prefix .. args[2], args[3])
end)
