package health

// judgePersistence asks what a shard's master would hold after a restart.
func (v *verdict) judgePersistence(s shard) {
	for _, r := range s.replicas {
		v.judgeSaves(r.node)
	}
	master := s.master
	if !master.serving() {
		return
	}
	v.judgeSaves(master)
	address, aof := master.address, master.info["aof_enabled"]
	switch {
	case aof == "":
		v.add(PersistenceUnknown, "", "Persistence cannot be seen. Grant the user +info and +config|get.")
	case master.settings == nil && aof == "1":
		v.add(PersistenceUnknown, "", "The append-only file is on, but its format cannot be seen. Grant the user +config|get.")
	case master.settings == nil:
		v.add(PersistenceUnknown, "", "The append-only file is off, and whether snapshots are taken cannot be seen. "+
			"Grant the user +config|get, or set appendonly yes.")
	case aof == "1":
		if master.settings["aof-use-rdb-preamble"] == "no" {
			v.add(NoRDBPreamble, address, "%s would replay its whole append-only file after a restart, which is slow. "+
				"Set aof-use-rdb-preamble yes.", address)
		}
	case master.settings["save"] != "":
		v.add(RDBOnly, address, "%s only takes snapshots, so a crash loses what was written since the last one and brings back "+
			"what was deleted. Set appendonly yes.", address)
	default:
		v.add(NoPersistence, address, "%s saves nothing, so it restarts empty. Set appendonly yes.", address)
		if len(s.replicas) > 0 {
			v.add(ReplicasAtRisk, address, "%s has replicas but saves nothing: if it restarts before a failover, it comes back "+
				"empty and wipes them too. Set appendonly yes on every node.", address)
		}
	}
}

func (v *verdict) judgeSaves(n *node) {
	failed := func(field string) bool { return n.info[field] == "err" }
	// The last status outlives a kind of saving that has since been turned off.
	snapshots := n.settings == nil || n.settings["save"] != ""
	aof := n.info["aof_enabled"] == "1"
	if n.writesStopped || snapshots && failed("rdb_last_bgsave_status") ||
		aof && (failed("aof_last_write_status") || failed("aof_last_bgrewrite_status")) {
		v.add(SaveFailing, n.address, "%s fails to save, and may refuse writes until it succeeds. Check its log, its disk's "+
			"space and permissions, and that it has the memory to fork.", n.address)
	}
}
