package timerdv1

// Name returns the queue and id of the timer that the request is about.
func (x *ScheduleRequest) Name() (queue, id string) { return x.GetQueue(), x.GetId() }

// Name returns the queue and id of the timer that the request is about.
func (x *RescheduleRequest) Name() (queue, id string) { return x.GetQueue(), x.GetId() }

// Name returns the queue and id of the timer that the request is about.
func (x *StopRequest) Name() (queue, id string) { return x.GetQueue(), x.GetId() }

// Name returns the queue and id of the timer that the request is about.
func (x *NackRequest) Name() (queue, id string) { return x.GetQueue(), x.GetReceipt().GetId() }

// Name returns the queue and id of the timer that the request is about.
func (x *SnoozeRequest) Name() (queue, id string) { return x.GetQueue(), x.GetReceipt().GetId() }

// Name returns the timer's queue and id.
func (x *Timer) Name() (queue, id string) { return x.GetQueue(), x.GetId() }

// AddStale lists a receipt that changed nothing. Only Extend says whether it was revoked.
func (x *AckResponse) AddStale(r *Receipt, _ bool) { x.Stale = append(x.Stale, r) }

// AddStale lists a receipt that changed nothing. Only Extend says whether it was revoked.
func (x *ReleaseResponse) AddStale(r *Receipt, _ bool) { x.Stale = append(x.Stale, r) }

// AddStale lists a receipt that changed nothing.
func (x *ExtendResponse) AddStale(r *Receipt, revoked bool) {
	if x.Stale = append(x.Stale, r); revoked {
		x.Revoked = append(x.Revoked, r)
	}
}
