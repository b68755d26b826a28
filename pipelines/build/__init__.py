"""The stages that all tasks share: the job, the shard plan, staging and the commit."""
