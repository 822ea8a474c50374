"""The app of a project that makes none of its own."""

from tickwatch_service.django.scheduler import DjangoScheduler

app = DjangoScheduler()
app.setup()
