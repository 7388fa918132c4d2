// Package steps is the table of built-in step types. A new type is a package beside
// this one and a line here: the config loader, check, doctor and iam-policy learn
// the rest from the type itself.
package steps

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/command"
	"github.com/lastcalld/lastcall/drain/ecs"
	"github.com/lastcalld/lastcall/drain/elb"
	"github.com/lastcalld/lastcall/drain/route53"
	"github.com/lastcalld/lastcall/drain/s3"
	"github.com/lastcalld/lastcall/drain/service"
	"github.com/lastcalld/lastcall/drain/sqs"
)

// Types lists every step type.
var Types = []drain.Type{
	command.Type,
	service.Type,
	sqs.Type,
	route53.Type,
	elb.Type,
	ecs.Type,
	s3.Type,
}

// CheckExtra returns what is wrong with step types that a program wants to add.
func CheckExtra(extra []drain.Type) error {
	for i, typ := range extra {
		var mistake string
		switch {
		case !regexp.MustCompile(`^[a-z][a-z0-9_-]{0,49}$`).MatchString(typ.Name):
			mistake = `its Name must be up to 50 lower-case letters, digits, "-" and "_"`
		case slices.ContainsFunc(slices.Concat(Types, extra[:i]), func(other drain.Type) bool { return other.Name == typ.Name }):
			mistake = "another type has that Name"
		case !slices.Contains(drain.Phases, typ.Phase):
			mistake = "its Phase must be drain.Cordon, drain.Stop or drain.Flush"
		case typ.New == nil || !pointsToStruct(reflect.ValueOf(typ.New())):
			mistake = "its New must return a pointer to a struct"
		default:
			continue
		}
		return fmt.Errorf("this program cannot add the step type %q: %s", typ.Name, mistake)
	}
	return nil
}

func pointsToStruct(v reflect.Value) bool {
	return v.Kind() == reflect.Pointer && v.Elem().Kind() == reflect.Struct
}
