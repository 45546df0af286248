"""What a request, a job, a target, a claim and a table are."""
