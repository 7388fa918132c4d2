package cloud

// A Permission is one Allow statement of an IAM policy.
type Permission struct {
	Actions    []string
	Resources  []string
	Conditions []Condition
}

// A Condition narrows a Permission.
type Condition struct {
	Operator string // such as "ForAllValues:StringEquals"
	Key      string
	Values   []string
}
