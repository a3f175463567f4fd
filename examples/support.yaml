# The fleet file for support_agent.py.
tenants:
  acme:
    mailboxes:
      support:
        address: support@acme.test
        reply_to_sender: true  # Anyone who writes gets an answer.
        signature: Acme Support
    agents:
      helper:
        mailboxes: {support: [read, write]}
        feed: [turn]
        confine: correspondent
