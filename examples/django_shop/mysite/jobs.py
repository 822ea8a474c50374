from tickwatch_service.django import DjangoScheduler

# As on Celery, a job has no time limit, and an exception is retried only where its task says so.
app = DjangoScheduler(defaults={"timeout": None, "retry_on": []})
app.setup("mysite.settings")
