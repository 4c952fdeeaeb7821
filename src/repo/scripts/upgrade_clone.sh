# Format 1 ran checks and reviews in the task's clone, and recorded the builder's commit and files in a checkpoint. If
# one was interrupted, this restores the checkpoint, so that its changes are never committed.
if [ -f "$directory/.git/threadcrew/mark" ]; then
  enter_and_clear_locks
  read -r commit tree merge_head <.git/threadcrew/mark
  rm -rf .git/rebase-merge .git/rebase-apply .git/sequencer
  attach_head "$commit"
  git read-tree -u --reset "$tree"
  clean_working_tree
  git reset -q
  [ -z "$merge_head" ] || echo "$merge_head" >.git/MERGE_HEAD
  rm .git/threadcrew/mark
fi
