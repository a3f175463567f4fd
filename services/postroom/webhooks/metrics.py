"""The metrics of the webhooks service. Policy reports the state of the endpoints."""

from prometheus_client import Counter, Gauge, Histogram

POSTS = Counter("postroom_webhook_posts_total", "Posts to webhooks, by how they ended.", ["outcome"])
POST_SECONDS = Histogram(
    "postroom_webhook_post_seconds", "How long a webhook takes to answer.", buckets=(0.025, 0.1, 0.25, 1, 5, 15, 30)
)
OPEN = Gauge("postroom_webhook_posts_open", "Posts that wait for their answer.")

for _outcome in ("delivered", "refused", "unanswered"):
    POSTS.labels(_outcome)
