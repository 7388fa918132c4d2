"""The job of jobs.py, for Celery."""
import celery

import jobs

app = celery.Celery(broker="redis://localhost")
app.task(name="work")(jobs.work)
