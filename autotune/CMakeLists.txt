convtune_add_objects(convtune_autotune
  attempt.c borrow.c candidates.c check.c executable.c installment.c kernel_list.c ledger.c
  measure.c patterns.c plan.c planner.c profile.c proof.c recipe.c recorder.c rival.c rungs.c
  tuner.c turn.c
  cache/cache.c cache/claim.c cache/evict.c cache/files.c cache/key.c cache/manage.c cache/nearby.c
  cache/record.c cache/tally.c cache/tour.c
  slicing/budgets.c slicing/cuts.c slicing/fit.c slicing/halving.c slicing/layout.c
  slicing/offers.c slicing/prepare.c slicing/run.c slicing/passes.c unfused.c
  verify/causal.c verify/data.c verify/judge.c verify/kinds.c verify/oracle.c verify/probing.c
  verify/fused_data.c verify/sampling.c verify/sums.c
  verify/scan.c verify/scratch.c verify/trial.c verify/uneven.c)
