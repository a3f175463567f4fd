# The second half of the demo: a public inbox that answers anyone, with an agent that works in turns.
tenants:
  shop:
    mailboxes:
      help:
        address: help@shop.test
        reply_to_sender: true
    agents:
      desk:
        mailboxes: {help: [read, write]}
        feed: [turn]
        settle: 2
        confine: correspondent
