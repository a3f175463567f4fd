"""The feeds that go to webhooks. Policy decides what is posted and when; the webhooks service dials."""
