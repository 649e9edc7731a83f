package queue

// MakeRoom freezes timers until so many bytes of the memory limit are free, as a partition
// needs in order to be loaded. It freezes none if the frozen index leaves no hope of that.
func (n *Node) MakeRoom(bytes int64) {
	for allowed := n.limits.Memory - bytes; n.memory.Load() > allowed && n.indexed.Load() < allowed; {
		if !n.freezer.await() {
			return
		}
	}
}
