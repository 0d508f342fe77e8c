#!/bin/bash
$directives

# Put `module load` and the like here.

# This runs the task, which saves its work shortly before the time limit. The job then requeues itself, until the
# task is complete or a whole job has made no progress. Without exec, SLURM's signals would end the shell instead.
exec $command
