"""One batch, stepped: what each request has written, its pages, the scheduler, the sampler and drafts."""
